"""What the front ends share: reading arguments, running a call, showing results and errors."""
