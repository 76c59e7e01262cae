//go:build unix

package hosts

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
)

// object is JSON in a vendor's format.
type object = map[string]any

func toJSON(value any) string {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return string(data)
}

// toolCall is the model's turn. Without a name, it says that it is done.
type toolCall struct {
	name string
	args object
	// text is the input of a tool that takes no JSON, and namespace is Codex's for an MCP server.
	text, namespace string
}

// request is a host's question to the model, which waits for the test's answer.
type request struct {
	body   string
	answer chan toolCall
}

// serveModel serves the APIs of four vendors on loopback. It leaves each turn of
// an agent to the test, and itself answers the side questions, which offer no tools.
func serveModel(t *testing.T) (url string, requests <-chan request) {
	turns := make(chan request)
	var count atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var stream func(id string, call toolCall) []object
		for suffix, api := range map[string]func(string, toolCall) []object{
			"/messages": anthropicMessages, "/responses": openAIResponses,
			"/chat/completions": chatCompletions, ":streamGenerateContent": geminiContent,
		} {
			if strings.HasSuffix(r.URL.Path, suffix) {
				stream = api
			}
		}
		body, err := io.ReadAll(r.Body)
		if stream == nil || err != nil {
			http.NotFound(w, r)
			return
		}
		var call toolCall
		if bytes.Contains(body, []byte(`"tools":[{`)) {
			turn := request{string(body), make(chan toolCall, 1)}
			select {
			case turns <- turn:
			case <-t.Context().Done():
				return
			}
			select {
			case call = <-turn.answer:
			case <-t.Context().Done():
				return
			}
		}
		w.Header().Set("Content-Type", "text/event-stream")
		for _, event := range stream(fmt.Sprint("call_", count.Add(1)), call) {
			if name, ok := event["type"]; ok {
				_, _ = fmt.Fprintf(w, "event: %s\n", name)
			}
			_, _ = fmt.Fprintf(w, "data: %s\n\n", toJSON(event))
		}
		if strings.HasSuffix(r.URL.Path, "/chat/completions") {
			_, _ = io.WriteString(w, "data: [DONE]\n\n")
		}
	}))
	t.Cleanup(server.Close)
	return server.URL, turns
}

func anthropicMessages(id string, call toolCall) []object {
	block, delta, stop := object{"type": "text", "text": ""}, object{"type": "text_delta", "text": "Done."}, "end_turn"
	if call.name != "" {
		block = object{"type": "tool_use", "id": id, "name": call.name, "input": object{}}
		delta, stop = object{"type": "input_json_delta", "partial_json": toJSON(call.args)}, "tool_use"
	}
	usage := object{"input_tokens": 1, "output_tokens": 1}
	return []object{
		{"type": "message_start", "message": object{"id": "msg_" + id, "type": "message", "role": "assistant", "model": "scripted", "content": []object{}, "usage": usage}},
		{"type": "content_block_start", "index": 0, "content_block": block},
		{"type": "content_block_delta", "index": 0, "delta": delta},
		{"type": "content_block_stop", "index": 0},
		{"type": "message_delta", "delta": object{"stop_reason": stop}, "usage": usage},
		{"type": "message_stop"},
	}
}

func openAIResponses(id string, call toolCall) []object {
	item := object{"type": "message", "id": "msg_" + id, "role": "assistant", "content": []object{{"type": "output_text", "text": "Done."}}}
	if call.text != "" {
		item = object{"type": "custom_tool_call", "call_id": id, "name": call.name, "input": call.text}
	} else if call.name != "" {
		item = object{"type": "function_call", "call_id": id, "name": call.name, "arguments": toJSON(call.args)}
	}
	if call.namespace != "" {
		item["namespace"] = call.namespace
	}
	return []object{
		{"type": "response.created", "response": object{"id": "resp_" + id}},
		{"type": "response.output_item.done", "item": item},
		{"type": "response.completed", "response": object{"id": "resp_" + id}},
	}
}

func chatCompletions(id string, call toolCall) []object {
	delta, finish := object{"role": "assistant", "content": "Done."}, "stop"
	if call.name != "" {
		function := object{"name": call.name, "arguments": toJSON(call.args)}
		tool := object{"index": 0, "id": id, "type": "function", "function": function}
		if call.text != "" {
			tool = object{"index": 0, "id": id, "type": "custom", "custom": object{"name": call.name, "input": call.text}}
		}
		delta, finish = object{"role": "assistant", "tool_calls": []object{tool}}, "tool_calls"
	}
	chunk := func(choice object) object {
		return object{"id": "chat_" + id, "object": "chat.completion.chunk", "created": 1, "model": "scripted", "choices": []object{choice}}
	}
	return []object{chunk(object{"index": 0, "delta": delta}), chunk(object{"index": 0, "delta": object{}, "finish_reason": finish})}
}

func geminiContent(_ string, call toolCall) []object {
	part := object{"text": "Done."}
	if call.name != "" {
		part = object{"functionCall": object{"name": call.name, "args": call.args}}
	}
	return []object{{"candidates": []object{{"content": object{"role": "model", "parts": []object{part}}, "finishReason": "STOP"}}}}
}
