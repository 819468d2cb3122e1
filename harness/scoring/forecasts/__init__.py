"""Forecasts, gap filling and tuning against their baselines, on public sensor data."""
