"""`glasshound import code-puppy`. It only reads Code Puppy's files, and only adds to ours."""
