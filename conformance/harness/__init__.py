"""The servers and processes that tests of a worker need."""
