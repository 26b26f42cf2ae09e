"""What the server and the client share: the rules of access, and messages in binary."""
