package api

import (
	"reflect"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/meshd/meshd/internal/wire"
	"github.com/meshd/meshd/proto"
)

// object is a part of the OpenAPI document, which is only ever encoded.
type object = map[string]any

func openAPI(version string) object {
	named := wire.Schemas{}
	refusal := object{
		"description": "A refusal. The status follows from its code.",
		"content":     jsonContent(named.Of(reflect.TypeFor[proto.ErrorReply]())),
	}
	paths := object{}
	for _, op := range operations() {
		entry := object{
			"operationId": op.name(),
			"summary":     op.description,
			"description": "Over NATS this is a request to " + op.subject + ".",
			"responses": object{
				"200":     object{"description": "Done.", "content": jsonContent(named.Of(op.reply))},
				"default": refusal,
			},
		}
		request := wire.RequestSchema(op.request, op.fields)
		if op.effect == read {
			parameters := []object{}
			for _, f := range op.fields {
				parameters = append(parameters, object{
					"name": f.Name, "in": "query", "required": !f.Optional, "schema": request.Properties[f.Name],
				})
			}
			entry["parameters"] = parameters
		} else {
			named[op.request.Name()] = request
			entry["requestBody"] = object{"required": len(op.fields) > 0, "content": jsonContent(wire.Reference(op.request.Name()))}
		}
		paths[op.path] = object{strings.ToLower(op.method()): entry}
	}
	return object{
		"openapi": "3.1.0",
		"info":    object{"title": serviceName, "version": version, "description": summary},
		"paths":   paths,
		"components": object{
			"schemas":         named,
			"securitySchemes": object{"token": object{"type": "http", "scheme": "bearer"}},
		},
		// The empty alternative is a sidecar that was started without a token.
		"security": []object{{"token": []string{}}, {}},
	}
}

func jsonContent(schema *jsonschema.Schema) object {
	return object{"application/json": object{"schema": schema}}
}
