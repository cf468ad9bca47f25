"""What a client's request says, whatever its protocol, and which agent sent it."""
