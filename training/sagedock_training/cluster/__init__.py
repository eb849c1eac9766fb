"""How the hosts of a job meet, and agree on when it starts, stops and ends."""
