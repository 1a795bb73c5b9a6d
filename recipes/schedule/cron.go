package schedule

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/robfig/cron/v3"

	"github.com/coord/coord/recipes/internal/recipe"
)

// Cron returns the schedule of a cron expression, as github.com/robfig/cron/v3 reads it:
//
//	30 2 * * MON-FRI                  minute, hour, day of month, month, day of week
//	*/10 * * * * *                    with a sixth field, the first is the second
//	CRON_TZ=Europe/Berlin 30 2 * * *  in a time zone; the default is UTC
//	@daily                            also @hourly, @weekly, @monthly and @yearly
//	@every 90s                        as [Every]
//
// When the clocks are set back, a time that comes twice ticks once, at first. When they
// are set forward, times that are left out tick once, at the change. An expression that
// matches every hour just follows the clocks.
//
// Where the system may have no zone files, import time/tzdata. The error, also for an
// expression that matches no date, matches [coord.ErrInvalid].
func Cron(spec string) (Schedule, error) {
	s, err := parseCron(strings.Fields(spec))
	if err != nil {
		return nil, recipe.Invalid("cron expression %.100q: %.200s", spec, err.Error())
	}
	return s, nil
}

var cronParser = cron.NewParser(cron.SecondOptional | cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow | cron.Descriptor)

func parseCron(fields []string) (Schedule, error) {
	text := strings.Join(fields, " ")
	zone, fields, err := cutZone(fields)
	switch {
	case err != nil:
		return nil, err
	case len(fields) == 2 && fields[0] == "@every":
		// The library's ticks would count from whenever a replica asked.
		d, err := time.ParseDuration(fields[1])
		if err == nil && d <= 0 {
			err = errors.New("the interval is not above zero")
		}
		return Every(d), err
	case len(fields) > 0 && strings.Contains(fields[0], "="): // The library can panic on this.
		return nil, fmt.Errorf("unexpected %q", fields[0])
	}
	parsed, err := cronParser.Parse(strings.Join(fields, " "))
	if err != nil {
		return nil, err
	}
	s, ok := parsed.(*cron.SpecSchedule)
	if !ok || slices.Contains([]uint64{s.Second, s.Minute, s.Hour, s.Dom, s.Month, s.Dow}, 0) || s.Next(epoch).IsZero() {
		return nil, errors.New("it matches no date")
	}
	const allHours = 1<<24 - 1
	return expression{zoned{wall: s, zone: zone, once: s.Hour&allHours != allHours}, s, text}, nil
}

// cutZone takes a leading time zone off an expression.
func cutZone(fields []string) (*time.Location, []string, error) {
	if len(fields) == 0 {
		return time.UTC, nil, nil
	}
	switch key, name, _ := strings.Cut(fields[0], "="); {
	case key != "CRON_TZ" && key != "TZ":
		return time.UTC, fields, nil
	case name == "" || name == "Local" || name == "localtime": // Replicas could differ on it.
		return nil, nil, errors.New("name the time zone, such as Europe/Berlin")
	default:
		zone, err := time.LoadLocation(name)
		return zone, fields[1:], err
	}
}
