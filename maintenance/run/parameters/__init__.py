"""The values of a task's form. They are validated once, when the job starts, and each run reads them back."""

from maintenance.run.parameters.binding import CommandLine, Given, submitted_form
from maintenance.run.parameters.errors import InvalidParams
from maintenance.run.parameters.stored import for_run, job_for, read, whole_key

__all__ = ["CommandLine", "Given", "InvalidParams", "for_run", "job_for", "read", "submitted_form", "whole_key"]
