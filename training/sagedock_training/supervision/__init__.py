"""Running commands, ending them, and explaining how they ended."""
