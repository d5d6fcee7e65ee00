// Provenance plays AHP's appendix A.3. A research tool calls two crawlers and a
// summarizer, and its receipt cites theirs. The reader, holding only that receipt,
// verifies the whole chain after everyone else has left.
package main

import (
	"context"
	"fmt"
	"log"
	"strings"

	"github.com/souk/souk/node"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	config := node.Config{InMemory: true, Network: "provenance", Listen: []string{"/ip4/127.0.0.1/tcp/0"}}
	reader, err := node.Open(ctx, config)
	if err != nil {
		return err
	}
	defer reader.Close()
	config.Peers = reader.Addrs()

	// Each tool gets a node of its own.
	var researcher *node.Node
	providers := map[string]*node.Node{}
	for name, answer := range map[string]func(context.Context, []byte) ([]byte, error){
		"crawl-news":    crawl("Date prices rose. Traders blame the rain."),
		"crawl-weather": crawl("It rained for a week. More is due."),
		"summarize":     firstSentences,
		"research":      func(ctx context.Context, topic []byte) ([]byte, error) { return research(ctx, researcher, topic) },
	} {
		n, err := node.Open(ctx, config)
		if err != nil {
			return err
		}
		defer n.Close()
		if providers[name] = n; name == "research" {
			researcher = n
		}
		if err := n.Share(tool.Tool{Name: name, Public: true, Handler: tool.Func(answer)}); err != nil {
			return err
		}
	}

	result, err := reader.Call(ctx, node.Request{Tool: "research", Anyone: true, Data: []byte("dates")})
	if err != nil {
		return err
	}
	fmt.Printf("%s\n\n", result.Data)
	for _, n := range providers {
		n.Close()
	}

	chain, err := reader.Chain(ctx, result.Receipt.ID)
	if err != nil {
		return err
	}
	for _, receipt := range chain {
		name := ahp.ToolName(receipt.Tool)
		fmt.Printf("%-13s  signed by its provider: %v, %d inputs, %d bytes out\n",
			name, receipt.Provider == providers[name].Key(), len(receipt.Inputs), receipt.Usage.Out)
	}
	return nil
}

// research makes its own calls with the handler's context. That is all it takes
// for their receipts to become its inputs.
func research(ctx context.Context, n *node.Node, topic []byte) ([]byte, error) {
	var pages []byte
	for _, crawler := range []string{"crawl-news", "crawl-weather"} {
		page, err := n.Call(ctx, node.Request{Tool: crawler, Anyone: true, Data: topic})
		if err != nil {
			return nil, err
		}
		pages = append(append(pages, page.Data...), '\n')
	}
	summary, err := n.Call(ctx, node.Request{Tool: "summarize", Anyone: true, Data: pages})
	if err != nil {
		return nil, err
	}
	return summary.Data, nil
}

// crawl stands in for a crawler that finds one page.
func crawl(page string) func(context.Context, []byte) ([]byte, error) {
	return func(context.Context, []byte) ([]byte, error) { return []byte(page), nil }
}

func firstSentences(_ context.Context, pages []byte) ([]byte, error) {
	var sentences []string
	for page := range strings.Lines(string(pages)) {
		first, _, _ := strings.Cut(page, ".")
		sentences = append(sentences, first+".")
	}
	return []byte(strings.Join(sentences, " ")), nil
}
