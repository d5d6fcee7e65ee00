package control

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"

	"github.com/go-json-experiment/json"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/node/network"
	"github.com/souk/souk/protocol"
)

// ErrNoNode says that nothing answers on the control socket.
var ErrNoNode = errors.New("no node is running")

// Do runs an operation on the node in dir. Like the operation, it may return a
// response together with an error.
func Do[Request, Response any](ctx context.Context, dir string, op api.Op[Request, Response], request Request) (Response, error) {
	return Stream(ctx, dir, op, request, nil, io.Discard)
}

// Stream is Do for an operation with input, which may be nil, and output.
func Stream[Request, Response any](ctx context.Context, dir string, op api.Op[Request, Response], request Request,
	in io.Reader, out io.Writer,
) (none Response, _ error) {
	head := new(bytes.Buffer)
	if err := network.WriteJSON(head, request); err != nil {
		return none, protocol.Malformed.Errorf("an argument is not valid UTF-8 text")
	}
	var body io.Reader = head
	input := &watchedReader{Reader: in, failure: make(chan error, 1)}
	if in != nil {
		body = io.MultiReader(head, input)
	}
	lost := func(err error) (Response, error) {
		select {
		case failure := <-input.failure:
			return none, failure
		default:
			return none, cmp.Or(context.Cause(ctx), error(protocol.OutcomeUnknown.Errorf("the node went away before it answered: %v", err)))
		}
	}

	conn, err := dial(ctx, dir)
	if err != nil {
		return none, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	transport := &http.Transport{
		Protocols:   http2Only(),
		HTTP2:       largeFrames(),
		DialContext: func(context.Context, string, string) (net.Conn, error) { return conn, nil },
	}
	post, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://souk/"+op.Name(), body)
	if err != nil {
		return none, err
	}
	// Closing the connection ends the response. Closing its body would first wait
	// for input that may never come.
	response, err := transport.RoundTrip(post)
	if err != nil {
		return lost(err)
	}
	messages := bufio.NewReader(response.Body)
	var piece []byte
	for {
		if piece, err = network.ReadMessageInto(piece, messages, maxPiece); err != nil {
			return lost(err)
		}
		if len(piece) == 0 {
			break
		}
		if _, err := out.Write(piece); err != nil {
			return none, err
		}
	}
	raw, err := network.ReadMessage(messages, maxReply)
	if err != nil {
		return lost(err)
	}
	var answer reply[Response]
	if err := json.Unmarshal(raw, &answer); err != nil {
		return none, fmt.Errorf("read the node's answer: %w", err)
	}
	if answer.Problem != nil {
		return answer.Response, answer.Problem
	}
	return answer.Response, nil
}

func dial(ctx context.Context, dir string) (net.Conn, error) {
	path, err := dialPath(dir)
	if err == nil {
		var conn net.Conn
		if conn, err = new(net.Dialer).DialContext(ctx, "unix", path); err == nil {
			return conn, nil
		}
	}
	if errors.Is(err, fs.ErrPermission) {
		return nil, protocol.Forbidden.Errorf("the node in %s belongs to another account", dir)
	}
	return nil, cmp.Or(ctx.Err(), error(protocol.Unavailable.Errorf("%w in %s", ErrNoNode, dir).WithHint("start one: souk up --detach")))
}

// A watchedReader keeps its reader's failure, which net/http would disguise.
type watchedReader struct {
	io.Reader
	failure chan error
}

func (r *watchedReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err != nil && err != io.EOF {
		select {
		case r.failure <- err:
		default:
		}
	}
	return n, err
}
