"""Turns DeepSeek's leaked DSML markup into real tool calls. Every module in here is internal."""
