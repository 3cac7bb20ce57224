"""This project's own Kedro code."""
