"""What a batch is: its keywords and columns, how its rows are planned, and how they are filled."""
