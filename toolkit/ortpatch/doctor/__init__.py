"""`doctor`: what is slow in an installed ORT, and whether its repair is fit to go live."""
