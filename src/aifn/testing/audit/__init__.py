"""`pytest --aifn-audit`: judging the calls that unchanged tests make directly to tools."""
