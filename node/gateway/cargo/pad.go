package cargo

import (
	"encoding/binary"

	"github.com/souk/souk/node/gateway/link"
	"github.com/souk/souk/protocol"
)

const (
	tagSize    = 16
	lengthSize = 2
	// maxData is how much of the stream one message carries.
	maxData = link.MaxCargo - tagSize - lengthSize
)

// classes are the sizes that a message of cargo can have, as the gateway sees it.
var classes = [...]int{1 << 10, 4 << 10, 16 << 10, link.MaxCargo}

// RoundUp returns the bound to state in the clear for a size that is not to be told:
// 1 KiB, 4 KiB, 16 KiB and so on.
func RoundUp(size int64) int64 {
	bound := int64(classes[0])
	for bound < size && bound <= protocol.MaxInteger/4 {
		bound *= 4
	}
	return max(bound, size)
}

// pad appends data's length, data, and as many zeros as make a class of them and the overhead.
func pad(dst, data []byte, overhead int) []byte {
	size := lengthSize + len(data) + overhead
	dst = append(binary.BigEndian.AppendUint16(dst, uint16(len(data))), data...)
	for _, class := range classes {
		if class >= size {
			return append(dst, make([]byte, class-size)...)
		}
	}
	return dst
}

func unpad(plain []byte) ([]byte, error) {
	if len(plain) < lengthSize || int(binary.BigEndian.Uint16(plain)) > len(plain)-lengthSize {
		return nil, protocol.Malformed.Errorf("a message of cargo is shorter than it says")
	}
	return plain[lengthSize:][:binary.BigEndian.Uint16(plain)], nil
}
