package main

import (
	"bytes"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"text/template"
	"time"

	"github.com/coord/coord/rig/testserver"
)

const tableHead = `| Server | Load | Lock | Per second | Spread | Of limit | Hand-off p50 | p99 | Longest wait |
|---|---|---|--:|--:|--:|--:|--:|--:|
`

func (c cell) rates(side int) []float64 {
	var rates []float64
	for _, t := range c.turns[side] {
		rates = append(rates, t.rate)
	}
	return rates
}

func (c cell) rate(side int) float64 { return quantile(c.rates(side), 0.5) }

// ratio is our median over another side's.
func (c cell) ratio(side int) float64 { return c.rate(0) / c.rate(side) }

func ms(d time.Duration) string { return fmt.Sprintf("%.2f ms", d.Seconds()*1000) }

func (c cell) rows() string {
	var rows strings.Builder
	for i, s := range c.sides {
		var handOffs []time.Duration
		var longest time.Duration
		for _, t := range c.turns[i] {
			handOffs, longest = append(handOffs, t.handOffs...), max(longest, t.longestWait)
		}
		fmt.Fprintf(&rows, "| %s | %s | %s | %.0f | %.0f–%.0f | %.0f%% | %s | %s | %d ms |\n",
			c.kind, c.load.name, s.name, c.rate(i), slices.Min(c.rates(i)), slices.Max(c.rates(i)),
			100*c.rate(i)*quantile(c.writes, 0.5).Seconds(), ms(quantile(handOffs, 0.5)), ms(quantile(handOffs, 0.99)), longest.Milliseconds())
	}
	return rows.String()
}

func ratioTable(cells []cell) string {
	var table strings.Builder
	table.WriteString("| Server | Load | One write | coord over | Ratio | Target | |\n|---|---|--:|---|--:|--:|---|\n")
	for _, c := range cells {
		for i := 1; i < len(c.sides); i++ {
			fmt.Fprintf(&table, "| %s | %s | %s | %s | %.2f | %s |\n",
				c.kind, c.load.name, ms(quantile(c.writes, 0.5)), c.sides[i].name, c.ratio(i), verdict(c.ratio(i), c.target(i)))
		}
	}
	return table.String()
}

// target is the ratio that is aimed at over a side, or zero if there is none.
func (c cell) target(side int) float64 {
	switch {
	case side == 1:
		return c.load.targets[c.kind]
	case c.kind == testserver.Postgres: // An advisory lock writes nothing, and is shown only for scale.
		return 0
	}
	return 1
}

// verdict returns the cells for a target, and for whether it was met.
func verdict(ratio, target float64) string {
	if target == 0 {
		return " | "
	}
	return fmt.Sprintf("%.1f | %s", target, metOrShort(ratio >= target))
}

func metOrShort(met bool) string {
	if met {
		return "met"
	}
	return "short"
}

var chartTemplate = template.Must(template.New("").Parse(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 {{.Height}}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="#fff"/>
<text x="10" y="20" font-size="14" font-weight="bold">Acquisitions a second of one lock (median; logarithmic scale)</text>
{{- range .Ticks}}
<path d="M{{.X}} 44V{{$.Height}}" stroke="#ddd"/><text x="{{.X}}" y="40" text-anchor="middle" fill="#666">{{.Rate}}</text>
{{- end}}
{{- range .Bars}}
<g transform="translate(0 {{.Y}})">{{with .Group}}<text x="10" y="10">{{.}}</text>{{end}}<path d="M180 6H{{.X}}" stroke="{{.Colour}}" stroke-width="11"/><text x="{{.X}}" y="10" dx="5">{{.Rate}} {{.Name}}</text></g>
{{- end}}
</svg>
`))

type bar struct {
	Group, Name, Colour string
	X, Y, Rate          int
}

func drawChart(path string, cells []cell) error {
	place := func(rate float64) int { return 180 + int(150*math.Log10(max(rate, 10)/10)) }
	var chart struct {
		Ticks, Bars []bar
		Height      int
	}
	for rate := 10; rate <= 10000; rate *= 10 {
		chart.Ticks = append(chart.Ticks, bar{X: place(float64(rate)), Rate: rate})
	}
	chart.Height = 50
	for _, c := range cells {
		group := fmt.Sprintf("%s, %s", c.kind, c.load.name)
		for i, s := range c.sides {
			colour := [...]string{"#0b6bcb", "#999", "#d98e04"}[i]
			chart.Bars = append(chart.Bars, bar{group, s.name, colour, place(c.rate(i)), chart.Height, int(math.Round(c.rate(i)))})
			group, chart.Height = "", chart.Height+14
		}
		chart.Height += 10
	}
	var svg bytes.Buffer
	if err := chartTemplate.Execute(&svg, chart); err != nil {
		return err
	}
	return os.WriteFile(path, svg.Bytes(), 0o644) //nolint:gosec // It is a page of the docs.
}
