package service

// RefuseRoot refuses nothing, since there is no system service here.
func RefuseRoot(string) error { return nil }
