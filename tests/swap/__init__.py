"""`swap_modules`."""
