"""Rules and a report over the tensors that smdebug saved."""
