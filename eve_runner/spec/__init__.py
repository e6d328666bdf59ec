"""Reading specs strictly, and the tables that every kind of spec shares."""
