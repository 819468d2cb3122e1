"""Forecasting and imputation by k-nearest-neighbour regression over a site's history."""

from roadword.node.advisor.forecast.calendar_settings import save_calendar
from roadword.node.advisor.forecast.forecaster import Forecaster
from roadword.node.advisor.forecast.results import Forecast, Outlook, Reason
from roadword.node.advisor.forecast.settings import ForecastSettings

__all__ = ["Forecast", "ForecastSettings", "Forecaster", "Outlook", "Reason", "save_calendar"]
