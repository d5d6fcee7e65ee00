package httptool

import (
	"net/http"
	"sync/atomic"

	"github.com/souk/souk/protocol/tool"
)

// chunking is what a service has shown of its support for chunked requests. One
// that lacks it may take the body for empty and answer 200, which must not pass
// for a result.
type chunking struct {
	lacking   atomic.Bool // it said so, or speaks HTTP/1.0
	suspected atomic.Bool // it left a streamed body unread
}

// needsLength reports whether bodies must be sent whole.
func (c *chunking) needsLength() bool { return c.lacking.Load() || c.suspected.Load() }

// hungUp notes that a request got no response. stream is its body, if streamed.
func (c *chunking) hungUp(stream *upload) {
	if stream != nil && !stream.ended.Load() {
		c.suspected.Store(true)
	}
}

// check learns from a response, and fails one that was given without regard to
// a streamed body.
func (c *chunking) check(resp *http.Response, stream *upload) error {
	streams := resp.ProtoMajor > 1 || len(resp.TransferEncoding) > 0
	switch {
	case stream != nil && (resp.StatusCode == http.StatusLengthRequired || !resp.ProtoAtLeast(1, 1)):
		c.lacking.Store(true)
	case streams:
		c.suspected.Store(false)
		return nil
	case stream != nil && resp.StatusCode/100 == 2 && !stream.ended.Load():
		c.suspected.Store(true)
	default:
		return nil
	}
	return tool.Errorf("the service did not read the streamed body; call again, and it gets the body whole")
}
