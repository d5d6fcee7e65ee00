package call

import (
	"reflect"
	"slices"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

// A Stock is the working tools that one audience may call through a gateway.
type Stock struct {
	Audience *ahp.Audience // nil is anyone
	Tools    []ahp.Listing
}

// Stock returns the working tools in whose audience a gateway is. No other is shown to it.
func (s *Shelf) Stock(gateway protocol.Key) (all []Stock) {
	for _, it := range s.sorted() {
		if it.downBecause() != nil || !s.admits(it, gateway) {
			continue
		}
		var audience *ahp.Audience
		if len(it.To) > 0 {
			audience = &ahp.Audience{Keys: slices.SortedFunc(slices.Values(it.To), protocol.Key.Compare)}
		} else if !it.Public {
			audience = &ahp.Audience{MembersOf: s.network.ID()}
		}
		i := slices.IndexFunc(all, func(s Stock) bool { return reflect.DeepEqual(s.Audience, audience) })
		if i < 0 {
			i, all = len(all), append(all, Stock{Audience: audience})
		}
		all[i].Tools = append(all[i].Tools, ahp.Listing{Capability: it.capability})
	}
	return all
}
