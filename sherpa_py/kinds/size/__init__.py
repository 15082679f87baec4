"""The kind "size": what each task should reserve, and resizing a job to that."""
