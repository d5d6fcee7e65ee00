package ahp

import "github.com/souk/souk/protocol"

// sign and open fill the two halves of object, and return it only on success.

func sign[T any](signer *protocol.Signer, object *T, body protocol.Statement, signed *protocol.Signed) (_ *T, err error) {
	if *signed, err = protocol.Sign(signer, body); err != nil {
		return nil, err
	}
	return object, nil
}

func open[T any](raw []byte, object *T, body protocol.Statement, signed *protocol.Signed) (_ *T, err error) {
	if *signed, err = protocol.Open(raw, body); err != nil {
		return nil, err
	}
	return object, nil
}
