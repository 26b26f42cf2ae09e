"""The public calls beside `Index`'s writes, and the checks of their arguments."""
