package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/meshd/meshd/proto"
)

// durationFlag reads a duration as requests do. Its value is nil until it is set.
type durationFlag struct{ value *proto.Duration }

func (f *durationFlag) Set(text string) error {
	d, err := proto.ParseDuration(text)
	f.value = &d
	return err
}

func (f *durationFlag) String() string {
	if f.value == nil {
		return ""
	}
	return f.value.String()
}

func (*durationFlag) Type() string { return "DURATION" }

func (f *durationFlag) or(fallback proto.Duration) proto.Duration {
	if f.value == nil {
		return fallback
	}
	return *f.value
}

// wordFlag takes one of a few words, in any case and with either dash.
type wordFlag[W ~string] struct {
	word    *W
	choices []W
}

func (f wordFlag[W]) Set(text string) error {
	word := W(strings.ReplaceAll(strings.ToLower(strings.TrimSpace(text)), "-", "_"))
	if !slices.Contains(f.choices, word) {
		return fmt.Errorf("use one of %s", strings.Join(texts(f.choices), ", "))
	}
	*f.word = word
	return nil
}

func (f wordFlag[W]) String() string { return string(*f.word) }
func (wordFlag[W]) Type() string     { return "WORD" }

func texts[W ~string](words []W) []string {
	out := make([]string, len(words))
	for i, word := range words {
		out[i] = string(word)
	}
	return out
}

// addWordFlag adds a flag that takes, and completes, one of choices.
func addWordFlag[W ~string](cmd *cobra.Command, word *W, name, usage string, choices ...W) {
	cmd.Flags().Var(wordFlag[W]{word, choices}, name, usage)
	completeFlag(cmd, name, cobra.FixedCompletions(texts(choices), cobra.ShellCompDirectiveNoFileComp))
}

func addModeFlag(cmd *cobra.Command, mode *proto.Mode) {
	addWordFlag(cmd, mode, "mode", "exclusive (default), shared or advisory", proto.Exclusive, proto.Shared, proto.Advisory)
}

func addRequireFlag(cmd *cobra.Command, require *proto.Require) {
	addWordFlag(cmd, require, "require", "who must have stored it: local, linked (default), all, or majority for a lock",
		proto.RequireLocal, proto.RequireLinked, proto.RequireAll, proto.RequireMajority)
}

// slotsFlag refuses zero, which a request reads as a claim of the whole name.
type slotsFlag struct{ slots *int }

func (f slotsFlag) Set(text string) error {
	n, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil || n < 1 || n > proto.MaxSlots {
		return fmt.Errorf("give the number of holders that the name may have, from 1 to %d", proto.MaxSlots)
	}
	*f.slots = n
	return nil
}

func (f slotsFlag) String() string { return strconv.Itoa(*f.slots) }
func (slotsFlag) Type() string     { return "N" }

func addSlotsFlag(cmd *cobra.Command, slots *int) {
	cmd.Flags().Var(slotsFlag{slots}, "slots", "take one of `N` slots of a single name, so that it has at most N holders")
}

func addDeliveryFlag(cmd *cobra.Command, delivery *proto.Delivery) {
	addWordFlag(cmd, delivery, "delivery", "auto_inject (default), or manual_flush to hold messages until a flush",
		proto.AutoInject, proto.ManualFlush)
}

// needs accepts from least to most arguments, or any number more if most is
// negative, and names what is missing.
func needs(what string, least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return fmt.Errorf("%s needs %s", cmd.Name(), what)
		case most >= 0 && len(args) > most:
			return fmt.Errorf("%s takes %s, and %q is one too many", cmd.Name(), what, args[most])
		}
		return nil
	}
}
