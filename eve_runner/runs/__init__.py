"""Holds what every kind of run shares: its receipt, its checks, and its audit and reproduction."""
