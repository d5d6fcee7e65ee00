package bolt11

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/btcsuite/btcd/address/v2/bech32"
	"github.com/decred/dcrd/dcrec/secp256k1/v4"
	"github.com/decred/dcrd/dcrec/secp256k1/v4/ecdsa"

	"github.com/souk/souk/internal/interop"
	"github.com/souk/souk/protocol"
)

func TestTheExamplesOfBOLT11(t *testing.T) {
	raw, err := os.ReadFile(filepath.Join(os.Getenv("SOUK_VECTORS"), "bolt11", "examples.md"))
	if err != nil {
		interop.Lacking(t, "bolt11/examples.md", "set SOUK_VECTORS to a folder that has the examples of BOLT 11")
	}
	examples := func(text string) (found []string) {
		for _, m := range regexp.MustCompile(`(?m)^(?:> )?([0-9A-Za-z]{100,})\s*$`).FindAllStringSubmatch(text, -1) {
			found = append(found, m[1])
		}
		return found
	}
	valid, invalid, _ := strings.Cut(string(raw), "# Examples of Invalid Invoices")
	const m, hour = 100_000 * protocol.Sat, 3600
	amounts := []protocol.Amount{0, m * 5 / 2, m * 5 / 2, 20 * m, 20 * m, 20 * m, 20 * m, 20 * m, 20 * m, 20 * m, 967878534, 25 * m, 25 * m, 25 * m, 10 * m, 0}
	if n := len(examples(valid)); n != len(amounts) {
		t.Fatalf("there are %d valid examples", n)
	}
	for i, text := range examples(valid) {
		got, err := Parse(text)
		if err != nil {
			t.Errorf("example %d: %v", i, err)
			continue
		}
		want := *got
		want.Network, want.Amount = "bc", amounts[i]
		hash, expires := "0001020304050607080900010203040506070809000102030405060708090102", int64(1496314658+hour)
		if i != 15 { // whose signature gives another key
			hex.Decode(want.Payee[:], []byte("03e7156ae33b0a208d0744199163177e909e80176e55d97a2f221ede0f934dd9ad"))
		}
		switch i {
		case 1:
			want.Description, expires = "1 cup coffee", 1496314658+60
		case 2:
			want.Description, expires = "ナンセンス 1杯", 1496314658+60
		case 4:
			want.Network = "tb"
		case 10:
			hash, expires = "462264ede7e14047e9b249da94fefc47f41f7d02ee9b091815a5506bc8abf75f", 1572468703+7*24*hour
		}
		if want.Life = expires - 1496314658; i == 10 {
			want.Life = 7 * 24 * hour
		}
		if *got != want || hex.EncodeToString(got.PaymentHash[:]) != hash || got.Expires.Unix() != expires {
			t.Errorf("example %d: got %+v", i, got)
		}
	}
	causes := []string{"feature 100", "checksum", "separator", "case", "signature", "too short", "amount", "finer", "secret", "signature"}
	if n := len(examples(invalid)); n != len(causes) {
		t.Fatalf("there are %d invalid examples", n)
	}
	for i, text := range examples(invalid) {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), causes[i]) {
			t.Errorf("invalid example %d: got %v, want %q", i, err, causes[i])
		}
	}
}

var key = secp256k1.PrivKeyFromBytes([]byte("a key for tests"))

func field(tag byte, data []byte) []byte {
	words, _ := bech32.ConvertBits(data, 8, 5, true)
	return append([]byte{tag, byte(len(words) >> 5), byte(len(words) & 31)}, words...)
}

var usual = slices.Concat(make([]byte, timeWords), field(tagHash, bytes.Repeat([]byte{7}, 32)), field(tagSecret, make([]byte, 32)), field(tagDescription, nil))

func sign(prefix string, words ...[]byte) string {
	data := slices.Concat(words...)
	digest := sha256.Sum256(append([]byte(prefix), padded(data)...))
	compact := ecdsa.SignCompact(key, digest[:], true)
	signature, _ := bech32.ConvertBits(append(compact[1:], compact[0]-31), 8, 5, true)
	text, _ := bech32.Encode(prefix, append(data, signature...))
	return text
}

func TestAnInvoiceAsPeoplePasteIt(t *testing.T) {
	text := sign("lnbcrt10p", usual, field(tagPayee, key.PubKey().SerializeCompressed()))
	for _, pasted := range []string{text, "\uFEFF " + text + "\r\n", "lightning:" + text, strings.ToUpper("lightning:" + text)} {
		if got, err := Parse(pasted); err != nil || got.Text != text || got.Amount != 1 || got.Network != "bcrt" {
			t.Errorf("%q: %+v, %v", pasted, got, err)
		}
	}
}

func TestBadInvoices(t *testing.T) {
	prefix, words, _ := bech32.DecodeNoLimit(sign("lnbc", usual))
	otherChecksum, _ := bech32.EncodeM(prefix, words)
	other := secp256k1.PrivKeyFromBytes([]byte("another")).PubKey().SerializeCompressed()
	for name, c := range map[string]struct {
		text string
		kind protocol.Kind
	}{
		"empty":         {"", protocol.Malformed},
		"oversized":     {strings.Repeat("q", MaxLength+1), protocol.TooLarge},
		"bech32m":       {otherChecksum, protocol.Malformed},
		"another coin":  {sign("lnltc1m", usual), protocol.Malformed},
		"zero":          {sign("lnbc0p", usual), protocol.Malformed},
		"negative":      {sign("lnbc-5m", usual), protocol.Malformed},
		"too much":      {sign("lnbc21000001", usual), protocol.Malformed},
		"overflow":      {sign("lnbc18446744073709551617m", usual), protocol.Malformed},
		"two hashes":    {sign("lnbc", usual, field(tagHash, make([]byte, 32))), protocol.Malformed},
		"cut short":     {sign("lnbc", usual, []byte{tagExpiry, 0, 9, 1}), protocol.Malformed},
		"another's key": {sign("lnbc", usual, field(tagPayee, other)), protocol.BadSignature},
	} {
		if _, err := Parse(c.text); !errors.Is(err, c.kind) {
			t.Errorf("%s: got %v, want %v", name, err, c.kind)
		}
	}
}

// The fuzzer's bytes are also signed, since it would never find a checksum.
func FuzzParse(f *testing.F) {
	f.Add("lnbc25m", usual)
	f.Add("lnsb10p", slices.Concat(usual, field(tagExpiry, bytes.Repeat([]byte{255}, 20))))
	f.Add(sign("lntb", usual), []byte{})
	f.Fuzz(func(t *testing.T, prefix string, data []byte) {
		words := bytes.Clone(data)
		for i := range words {
			words[i] &= 31
		}
		for _, text := range []string{prefix, sign(prefix, words)} {
			got, err := Parse(text)
			if err != nil {
				continue
			}
			if again, err := Parse(got.Text); err != nil || *again != *got || got.Amount < 0 || got.Amount > protocol.MaxAmount || got.Expires.Unix() < 0 {
				t.Fatalf("%q gave %+v, and then %+v, %v", text, got, again, err)
			}
		}
	})
}
