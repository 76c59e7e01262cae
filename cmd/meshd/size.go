package main

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
)

// sizeFlag reads a number of bytes, such as 256MiB, 1GB or 4096.
type sizeFlag int64

var sizeUnits = map[string]float64{
	"": 1, "b": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30,
	"ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30, "t": 1 << 40, "ti": 1 << 40, "tib": 1 << 40, "tb": 1e12,
	"kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "kb": 1e3, "mb": 1e6, "gb": 1e9,
}

func (f *sizeFlag) Set(text string) error {
	text = strings.ToLower(strings.TrimSpace(text))
	digits := strings.TrimRight(text, "kmgtib")
	number, err := strconv.ParseFloat(strings.TrimSpace(digits), 64)
	unit, known := sizeUnits[text[len(digits):]]
	if bytes := number * unit; err == nil && known && bytes >= 0 && bytes < math.MaxInt64 {
		*f = sizeFlag(bytes)
		return nil
	}
	return errors.New("write a size such as 256MiB, 1GB or 4096")
}

func (f *sizeFlag) String() string {
	if *f > 0 && *f%(1<<20) == 0 {
		return fmt.Sprintf("%dMiB", *f>>20)
	}
	return strconv.FormatInt(int64(*f), 10)
}

func (*sizeFlag) Type() string { return "SIZE" }
