"""Allow, deny and ask rules, and the shell parser behind them. engine/approval.py applies them to each call."""
