package prooftest

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/tool"
	"github.com/souk/souk/store"
)

// holds reports whether any part has a secret: raw, in hex, or in base64 at any offset.
func holds(parts [][]byte, secret []byte) bool {
	spellings := []string{string(secret), hex.EncodeToString(secret), strings.ToUpper(hex.EncodeToString(secret))}
	for offset := range 3 {
		whole := secret[offset:][:(len(secret)-offset)/3*3]
		spellings = append(spellings, base64.StdEncoding.EncodeToString(whole), base64.URLEncoding.EncodeToString(whole))
	}
	all := bytes.Join(parts, nil)
	return slices.ContainsFunc(spellings, func(s string) bool { return bytes.Contains(all, []byte(s)) })
}

// stored returns every file in a closed node's folder, and every key and value of its store.
func stored(t *testing.T, dir string) (parts [][]byte) {
	check(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			parts = append(parts, must(os.ReadFile(path)))
		}
		return err
	}))
	st := must(store.Open(dir, store.Options{}))
	defer st.Close()
	files := len(parts)
	for item, err := range st.Scan(store.Range{Prefix: "/"}) {
		check(t, err)
		parts = append(parts, []byte(item.Name), bytes.Clone(item.Value))
	}
	if len(parts) == files {
		t.Fatal("the scan found nothing")
	}
	return parts
}

func TestTheGatewayLearnsNothingOfTheCargo(t *testing.T) {
	const (
		param, body, result = "a-secret-parameter", "a-secret-request-body", "a-secret-result-text"
		failure, mediaType  = "a-secret-error-text", "text/a-secret-type"
		planted             = "a-name-in-the-clear"
	)
	w := newWorld(t)
	secrets := [][]byte{[]byte(param), []byte(body), []byte(result), []byte(failure), []byte(mediaType)}
	handler := func(_ context.Context, out tool.Writer, r *tool.Request) error {
		if !r.HasBody {
			return tool.Errorf(failure)
		}
		io.WriteString(out, result)
		_, err := io.Copy(out, r.Body)
		return err
	}
	for name, price := range map[string]protocol.Amount{"free": 0, planted: 5 * sat} {
		r := w.offer(t, name, price, handler)
		r.Params = map[string]string{"p": param}
		if _, err := w.consumer.Call(t.Context(), r); !errors.Is(err, protocol.ToolFailed) || !strings.Contains(err.Error(), failure) {
			t.Fatalf("the tool that fails gave %v", err)
		}
		for _, repeats := range []int{1, 10_000} {
			r.Data, r.ContentType = bytes.Repeat([]byte(body), repeats), mediaType
			got := must(w.consumer.Call(t.Context(), r))
			if string(got.Data) != result+string(r.Data) || got.Settlement.Charge() != price || got.Settlement.Usage.In != 0 {
				t.Fatalf("got %.60q and %+v", got.Data, got.Settlement.SettlementBody)
			}
			paper := got.Receipt
			secrets = append(secrets, []byte(strings.TrimPrefix(string(paper.ID), "rcpt_")), []byte(paper.Salt), paper.RequestHash[:], paper.ResponseHash[:])
			_, err := w.consumer.Rate(t.Context(), paper.ID, 5)
			check(t, err)
		}
	}
	check(t, w.gateway.Close())

	received, kept := w.received.all(), stored(t, w.dir)
	for where, parts := range map[string][][]byte{"received": received, "stored": kept, "logged": w.logged.all()} {
		for _, secret := range secrets {
			if holds(parts, secret) {
				t.Errorf("the gateway %s %q", where, secret)
			}
		}
	}
	// The search can fail: it finds what the gateway is meant to see, also a key that it has only in base64.
	key := w.consumer.Key()
	if !holds(received, []byte(planted)) || !holds(kept, []byte(planted)) || !holds(received, key[:]) {
		t.Error("the search misses what is there")
	}
	sizes := map[int]bool{}
	for _, message := range received {
		if message[0] == 0 {
			sizes[len(message)-4] = true
		}
	}
	for size := range sizes {
		if !slices.Contains([]int{1024, 4096, 16384, 65535}, size) {
			t.Errorf("cargo of %d bytes is not padded", size)
		}
	}
	if len(sizes) < 2 {
		t.Errorf("cargo came only in the sizes %v", sizes)
	}
}
