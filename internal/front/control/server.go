// Package control carries the operator's operations over a Unix socket that only
// the node's own account can open.
//
// It is HTTP/2, for streaming both ways and for cancellation. A request is POST
// /OPERATION, with a body of one length-prefixed message of JSON and then the
// operation's input. The response is a message for each piece of output, an
// empty message, and the reply.
package control

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"sync"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/front/serve"
	"github.com/souk/souk/node/network"
	"github.com/souk/souk/protocol"
)

const (
	maxRequest = 32 << 20
	maxReply   = 512 << 20
	maxPiece   = 256 << 10
)

type reply[T any] struct {
	Response T                 `json:"response,omitzero"`
	Problem  *protocol.Problem `json:"problem,omitzero"`
}

func http2Only() *http.Protocols {
	protocols := new(http.Protocols)
	protocols.SetUnencryptedHTTP2(true)
	return protocols
}

// largeFrames lets a whole piece travel in one frame, where the default takes sixteen.
func largeFrames() *http.HTTP2Config { return &http.HTTP2Config{MaxReadFrameSize: maxPiece} }

// A Server answers on a node's control socket.
type Server struct {
	http    *serve.Server
	cleanUp func()
}

// Serve starts to answer the operator's operations for the node in dir, which the
// caller must have open: that is what makes any socket already there a dead one.
func Serve(dir string, session api.Session, log *slog.Logger) (*Server, error) {
	listener, cleanUp, err := listen(dir)
	if err != nil {
		return nil, err
	}
	return &Server{serve.Run(listener, &http.Server{
		Handler:   http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { answer(w, r, session) }),
		Protocols: http2Only(),
		HTTP2:     largeFrames(),
	}, log), cleanUp}, nil
}

// Close cancels the operations under way, and gives them until ctx ends to say so.
func (s *Server) Close(ctx context.Context) {
	s.http.Close(ctx)
	s.cleanUp()
}

func answer(w http.ResponseWriter, r *http.Request, session api.Session) {
	out := &pieces{w: w}
	session.In, session.Out = r.Body, out
	response, err := run(r, &session)
	out.close()
	if network.WriteMessage(w, nil) == nil {
		if err := network.WriteJSON(w, reply[any]{response, protocol.ProblemOf(err)}, jsontext.AllowInvalidUTF8(true)); err != nil {
			network.WriteJSON(w, reply[any]{Problem: protocol.ProblemOf(err)})
		}
		http.NewResponseController(w).Flush()
	}
}

func run(r *http.Request, session *api.Session) (any, error) {
	i := slices.IndexFunc(api.Operator, func(op api.Operation) bool { return "/"+op.Name() == r.URL.Path })
	if i < 0 {
		return nil, protocol.NotFound.Errorf("the running node is of a version that lacks this command").
			WithHint("restart it: souk down, then souk up --detach")
	}
	request, err := network.ReadMessage(r.Body, maxRequest)
	if err != nil {
		return nil, err
	}
	return api.Operator[i].Serve(r.Context(), session, request)
}

// pieces sends each write at once, as messages.
type pieces struct {
	mu   sync.Mutex // a cancelled call may leave a Write behind
	w    http.ResponseWriter
	last []byte // kept for its memory
}

func (p *pieces) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.w = nil
}

func (p *pieces) Write(output []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.w == nil {
		return 0, net.ErrClosed
	}
	for piece := range slices.Chunk(output, maxPiece) {
		p.last = network.AppendMessage(p.last[:0], piece)
		if _, err := p.w.Write(p.last); err != nil {
			return 0, err
		}
	}
	return len(output), http.NewResponseController(p.w).Flush()
}
