"""What can be told of a text as it arrives, with no look-ahead: what is quoted, and what may start a call."""
