"""What the bundled programs share. Outside pytorch/, none of it imports a framework."""
