"""Links that work but are sick: they lose packets, flap, lag, or came up slower than their peers."""
