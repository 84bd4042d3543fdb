"""The front ends, and the commands that they share. Each shows events and sends commands to a turn."""
