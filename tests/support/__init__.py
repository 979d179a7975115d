"""What the tests share. Nothing here uses tessreduce's private modules."""
