"""Other views of the same scene: registration, selection and compositing."""
