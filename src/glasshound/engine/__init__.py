"""Runs turns. Start with loop.py, the agent loop, and approval.py, the approval check."""
