"""Tuning on MetaSchedule, and the records that it leaves."""
