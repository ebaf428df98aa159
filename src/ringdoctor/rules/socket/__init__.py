"""Rules on TCP between the nodes: interfaces, firewalls and MTU."""
