"""What a call means, as pure functions of integers. Nothing here touches an array's elements."""
