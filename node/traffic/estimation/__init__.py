"""Estimators, which turn reports into a travel time for every segment."""
