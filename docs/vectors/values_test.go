package vectors

import (
	"encoding/hex"
	"fmt"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
)

const malformed = protocol.Malformed

// A conversion is a text and what it must become, or why it is refused.
type conversion struct {
	Name    string        `json:"name,omitempty"`
	Input   string        `json:"input"`
	Unit    string        `json:"unit,omitempty"`
	Output  string        `json:"output,omitempty"`
	Problem protocol.Kind `json:"problem,omitempty"`
}

func good(name, input, output string) conversion {
	return conversion{Name: name, Input: input, Output: output}
}
func bad(name, input string) conversion {
	return conversion{Name: name, Input: input, Problem: malformed}
}

func convert(t *testing.T, file string, made []conversion, f func(conversion) (string, error)) {
	publish(t, file, made, func(t *testing.T, v conversion) {
		if got, err := f(v); accepted(t, err, v.Problem) {
			equal(t, got, v.Output)
		}
	})
}

func TestKeys(t *testing.T) {
	key := provider.Key()
	want, bare, b64 := hex.EncodeToString(key[:]), protocol.Base64.EncodeToString(key[:]), protocol.Base64.EncodeToString
	der := func(algorithm string) string {
		return b64(must(hex.DecodeString("302a300506032b65" + algorithm + "032100" + want)))
	}
	convert(t, "keys.json", []conversion{
		good("principal", key.String(), want),
		good("padded", key.String()+"=", want),
		good("bare", bare, want),
		good("DER", "ed25519:"+der("70"), want),
		good("bare DER", der("70"), want),
		good("did:key", key.DID(), want),
		good("did:anp", strings.Replace(key.DID(), "key", "anp:agent", 1), want),
		good("peer id", key.PeerID().String(), want),
		good("peer id as a CID", peer.ToCid(key.PeerID()).String(), want),
		good("white space around", " "+key.String()+"\r\n", want),
		bad("empty", ""),
		bad("all zero", protocol.Key{}.String()),
		bad("31 bytes", "ed25519:"+b64(key[1:])),
		bad("spare bits set", key.String()[:50]+string(bare[42]+1)),
		bad("line break inside", "ed25519:"+bare[:20]+"\n"+bare[20:]),
		bad("encryption key", "x25519:"+bare),
		bad("DER of an encryption key", "ed25519:"+der("6e")),
		bad("peer id under ed25519:", "ed25519:"+key.PeerID().String()),
		bad("peer id that is a hash", peer.ID("\x12\x20"+string(key[:])).String()),
		bad("cut DID", key.DID()[:50]),
	}, func(v conversion) (string, error) {
		key, err := protocol.ParseKey(v.Input)
		return hex.EncodeToString(key[:]), err
	})
}

func TestCanonical(t *testing.T) {
	nest := func(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }
	convert(t, "canonical.json", []conversion{
		good("order and space", "{ \"b\": [true, null],\n\"a\": {\"z\": 1, \"\": 2} }", `{"a":{"":2,"z":1},"b":[true,null]}`),
		good("names sort as text", `{"9":0,"10":0,"a":0,"B":0}`, `{"10":0,"9":0,"B":0,"a":0}`),
		good("names sort as UTF-16", `{"\uff5e":1,"\ud83d\udc2a":2}`, `{"🐪":2,"～":1}`),
		good("escapes", `"\u0041\/\u00e9<\u000a\u001F\"\\"`, `"A/é<\n\u001f\"\\"`),
		good("numbers", `[1.0,-0,1E2,0.10,1e20,1e21,1e-6,1e-7]`, `[1,0,100,0.1,100000000000000000000,1e+21,0.000001,1e-7]`),
		good("large integers round", `[9007199254740991,9007199254740993]`, `[9007199254740991,9007199254740992]`),
		good("beyond the largest double", `[1e400,-1e400]`, `[1.7976931348623157e+308,-1.7976931348623157e+308]`),
		good("128 deep", nest(128), nest(128)),
		{Name: "129 deep", Input: nest(129), Problem: protocol.TooLarge},
		bad("duplicate names", `{"a":1,"a":1}`),
		bad("duplicate names, one escaped", `[{"a":1,"\u0061":2}]`),
		bad("lone surrogate", `"\ud83d"`),
		bad("byte order mark", "\uFEFF{}"),
		bad("two values", `{} {}`),
		bad("empty", ``),
	}, func(v conversion) (string, error) {
		canonical, err := protocol.Canonical([]byte(v.Input))
		return string(canonical), err
	})
}

func TestAmounts(t *testing.T) {
	made := []conversion{
		{Input: "0", Output: "0"},
		{Input: "10", Output: "10000"},
		{Input: "0.25", Unit: "sat", Output: "250"},
		{Input: "007.0010", Unit: "sat", Output: "7001"},
		{Input: "250", Unit: "msat", Output: "250"},
		{Input: "2100000000000000", Output: "2100000000000000000"},
		{Input: "2099999999999999.999", Output: "2099999999999999999"},
		{Input: "0.5", Unit: "msat", Problem: malformed},
		{Input: "1", Unit: "btc", Problem: malformed},
	}
	for _, text := range []string{"", "-1", "+1", "1e3", ".5", "1.", "1,5", " 1", "١", "0.0001", "2100000000000000.001", "18446744073709551617"} {
		made = append(made, bad("", text))
	}
	convert(t, "amounts.json", made, func(v conversion) (string, error) {
		amount, err := protocol.ParseAmount(v.Input, v.Unit)
		return fmt.Sprint(int64(amount)), err
	})
}

func TestNames(t *testing.T) {
	convert(t, "names.json", []conversion{
		good("space", "Doc Processing", "doc-processing"),
		good("runs of separators", "DOC_- processing_", "doc-processing"),
		good("other signs stay", "Files.Read:v2/c++", "files.read:v2/c++"),
		good("full case folding", "Straße", "strasse"),
		good("final sigma", "Λόγος", "λόγοσ"),
		good("Cherokee folds to capitals", "\u13e3\uab83\uab79", "\u13e3\u13b3\u13a9"),
		good("composed", "Cafe\u0301", "caf\u00e9"),
		good("full width", "ＯＣＲ２", "ocr2"),
		good("no case", "文档 处理", "文档-处理"),
		bad("empty", ""),
		bad("starts with a sign", "-rf"),
		bad("at sign", "upper@me"),
		bad("reorders text", "a\u202eb"),
		bad("129 bytes", strings.Repeat("文", 43)),
	}, func(v conversion) (string, error) { return tool.Fold(v.Input), tool.CheckName(v.Input) })
}

func requestHash(path, params string, body *string) (protocol.Hash, error) {
	h, err := ahp.NewRequestHash(path, []byte(params), body != nil)
	if err != nil {
		return protocol.Hash{}, err
	}
	if body != nil {
		h.Write([]byte(*body))
	}
	return protocol.Hash(h.Sum(nil)), nil
}

func TestRequests(t *testing.T) {
	type request struct {
		Name    string        `json:"name"`
		Path    string        `json:"path"`
		Params  string        `json:"params"`
		Body    *string       `json:"body,omitzero"`
		Hashed  string        `json:"hashed,omitempty"`
		Hash    protocol.Hash `json:"hash,omitzero"`
		Problem protocol.Kind `json:"problem,omitempty"`
	}
	made := []request{
		{Name: "nothing", Hashed: "/tool/t"},
		{Name: "no parameters", Params: "{ }", Hashed: "/tool/t"},
		{Name: "empty body", Body: new(""), Hashed: "/tool/t\n"},
		{Name: "strings", Params: `{"to":"fr","text":"1+1 = \u00e9*!~"}`, Hashed: "/tool/t?text=1%2B1%20%3D%20%C3%A9%2A%21~&to=fr"},
		{Name: "parameters and body", Params: `{"a":"\n"}`, Body: new("one\n\x00two"), Hashed: "/tool/t?a=%0A\none\n\x00two"},
		{Name: "a number is not its text", Params: `{"a":"1","b":1,"c:":"1"}`, Hashed: "/tool/t?a=1&b:=1&c%3A=1"},
		{Name: "other values", Params: `{"n":null,"o":{"b":1.50,"a":[true,-0,1e2]}}`, Hashed: "/tool/t?n:=null&o:=%7B%22a%22%3A%5Btrue%2C0%2C100%5D%2C%22b%22%3A1.5%7D"},
		{Name: "integers keep their digits", Params: `{"a":9007199254740993,"b":[-9007199254740993]}`, Hashed: "/tool/t?a:=9007199254740993&b:=%5B-9007199254740993%5D"},
		{Name: "names sort as UTF-8, before escaping", Params: `{"🐪":"","～":"","z":""}`, Hashed: "/tool/t?z=&%EF%BD%9E=&%F0%9F%90%AA="},
		{Name: "escaped tool", Path: ahp.ToolPath("Café a/b"), Hashed: "/tool/Caf%C3%A9%20a%2Fb"},
		{Name: "not an object", Params: "[]", Problem: protocol.InvalidParams},
		{Name: "null", Params: "null", Problem: protocol.InvalidParams},
		{Name: "duplicate names", Params: `{"a":1,"a":2}`, Problem: protocol.InvalidParams},
		{Name: "query in the path", Path: "/tool/t?a=1", Problem: malformed},
	}
	for i, v := range made {
		if v.Path == "" {
			made[i].Path = "/tool/t"
		}
		if v.Problem == "" {
			made[i].Hash = protocol.HashOf([]byte(v.Hashed))
		}
	}
	publish(t, "requests.json", made, func(t *testing.T, v request) {
		if got, err := requestHash(v.Path, v.Params, v.Body); accepted(t, err, v.Problem) {
			equal(t, got, v.Hash)
		}
	})
}

func TestIDs(t *testing.T) {
	type ids struct {
		Consumer   protocol.Key     `json:"consumer"`
		Provider   protocol.Key     `json:"provider"`
		Nonce      string           `json:"nonce"`
		Salt       string           `json:"salt"`
		Settlement ahp.SettlementID `json:"settlement_id"`
		Receipt    ahp.ReceiptID    `json:"receipt_id"`
	}
	derive := func(v ids) ids {
		body := receiptBody()
		body.Salt, body.Settlement = v.Salt, (&ahp.Envelope{Consumer: v.Consumer, Provider: v.Provider, Nonce: v.Nonce}).CallID()
		v.Settlement, v.Receipt = body.Settlement, must(ahp.SignReceipt(provider, body)).ID
		return v
	}
	publish(t, "ids.json", []ids{
		derive(ids{Consumer: consumer.Key(), Provider: provider.Key(), Nonce: nonce, Salt: salt}),
		derive(ids{Consumer: consumer.Key(), Provider: provider.Key(), Nonce: "another", Salt: salt}),
		derive(ids{Consumer: stranger.Key(), Provider: provider.Key(), Nonce: nonce, Salt: "another"}),
	}, func(t *testing.T, v ids) { equal(t, derive(v), v) })
}
