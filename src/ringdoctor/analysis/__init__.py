"""What the measurements of all nodes say together: which paths and rails work, and which node is at fault."""
