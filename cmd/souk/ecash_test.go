package main

import (
	"image"
	"image/color"
	"os"
	"strings"
	"testing"

	qr "github.com/piglig/go-qr"
	"github.com/rogpeppe/go-internal/testscript"

	"github.com/souk/souk/internal/interop"
)

func TestEcash(t *testing.T) {
	mint := interop.StartMint(t, interop.MintOptions{AutoPay: true, NoDLEQ: true})
	token := mint.Token(21)
	dear := interop.StartMint(t, interop.MintOptions{AutoPay: true, FeePPK: 100})
	testscript.Run(t, testscript.Params{
		Dir: "testdata/ecash",
		Setup: func(env *testscript.Env) error {
			env.Setenv("GORACE", os.Getenv("GORACE"))
			env.Setenv("MINT", mint.URL)
			env.Setenv("DEAR_MINT", dear.URL)
			env.Defer(func() {
				if err := stopNodesUnder(env.WorkDir); err != nil {
					t.Error(err)
				}
			})
			return os.WriteFile(env.WorkDir+"/pasted", []byte("\ufeffcashu:"+token[:80]+"\r\n"+token[80:]+"\r\n\r\n"), 0o600)
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"on": on, "exits": exits, "until": until, "json": hasMember, "keep": keep,
			"dear-mint": func(_ *testscript.TestScript, _ bool, args []string) {
				if dear.SetDown(args[0] == "down"); args[0] == "falters" { // in its next swap, and for a while after
					dear.LoseReply("/v1/swap")
					for range 4 {
						dear.LoseRequest("/v1/restore")
					}
				}
			},
		},
	})
}

func TestTheQRCodeScans(t *testing.T) {
	invoice := "LNBC" + strings.Repeat("210N1P56AMV8", 25)
	code, err := qr.EncodeText(invoice, qr.Low)
	if err != nil {
		t.Fatal(err)
	}
	const scale = 4
	lines := strings.Split(drawQR(code, false), "\n")
	screen := image.NewGray(image.Rect(0, 0, len([]rune(lines[0]))*scale, 2*len(lines)*scale))
	for y := range screen.Rect.Dy() {
		row := []rune(lines[y/scale/2])
		for x := range screen.Rect.Dx() {
			if r := row[x/scale]; r == '█' || r == []rune("▀▄")[y/scale%2] {
				screen.Set(x, y, color.White)
			}
		}
	}
	if text, err := qr.Decode(screen); text != invoice {
		t.Errorf("the code reads %q, %v", text, err)
	}
}
