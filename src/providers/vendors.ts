// Vendor presets. If several API keys are set and no model is selected, the first vendor listed with a key is used.

import type { ProfileSettings } from '../config/settings.ts'
import type { Json } from '../lib/json/json.ts'
import type { Quirks } from '../protocols/types.ts'

export interface Vendor extends ProfileSettings {
  keyVariable?: string
  /** The environment variable for a bearer token, which gateways require instead of an API key. */
  tokenVariable?: string
  /** The environment variable for the server URL, and the path to append if that URL has none. */
  urlVariable?: string
  urlPath?: string
  quirks?: Quirks
}

const hostedQuirks = { neverCutsPrompts: true }
/** OpenAI charges for cache writes, and supports breakpoints, from GPT-5.6. */
const GPT_WITH_BREAKPOINTS = /^(~?openai\/)?gpt-(5\.[6-9]|[6-9])/
/** An Azure deployment has any name, so only the name of an earlier model excludes it. */
const DEPLOYMENT_WITH_BREAKPOINTS = /^(?!.*(gpt-?(3|4|5(?![.-]?[6-9]))|\bo[134]\b))/i
const ZEN_BASE_PATHS: Record<string, string> = { '/messages': '/inference/anthropic/v1', '/models': '/inference/v1' }
const createTemplateThinkingPatch = (level?: string): Json => ({
  chat_template_kwargs: { enable_thinking: level ? level !== 'off' : null },
})

export const vendors: Record<string, Vendor> = {
  anthropic: {
    api: 'anthropic',
    baseURL: 'https://api.anthropic.com/v1',
    apiVersion: '2026-10-21',
    keyVariable: 'ANTHROPIC_API_KEY',
    tokenVariable: 'ANTHROPIC_AUTH_TOKEN',
    urlVariable: 'ANTHROPIC_BASE_URL',
    urlPath: '/v1',
    model: 'claude-sonnet-5-6',
    // The priority tier is committed capacity, with no surcharge per token.
    quirks: {
      ...hostedQuirks,
      batch: {},
      serviceTiers: { priority: 1 },
      search: {
        api: 'anthropic',
        // By default, this version of the tool is called from code execution.
        tool: { type: 'web_search_20260318', name: 'web_search', allowed_callers: ['direct'] },
        feeUsd: 0.01,
      },
    },
  },
  openai: {
    api: 'responses',
    baseURL: 'https://api.openai.com/v1',
    keyVariable: 'OPENAI_API_KEY',
    urlVariable: 'OPENAI_BASE_URL',
    model: 'gpt-6.1-terra',
    quirks: {
      ...hostedQuirks,
      batch: {},
      cacheIdField: 'prompt_cache_key',
      search: { api: 'responses', tool: { type: 'web_search' }, feeUsd: 0.01 },
      unlistedBreakpointModels: GPT_WITH_BREAKPOINTS,
    },
  },
  gemini: {
    baseURL: 'https://generativelanguage.googleapis.com/v1beta/openai',
    keyVariable: 'GEMINI_API_KEY',
    model: 'gemini-flash-latest',
    quirks: {
      ...hostedQuirks,
      callFields: { extra_content: { google: { thought_signature: 'skip_thought_signature_validator' } } },
      unsupportedSchemaKeys: ['$schema', 'additionalProperties', 'propertyNames', 'uniqueItems'],
      needsSingleItemType: true,
      pdfPartType: 'image_url',
      serviceTiers: { priority: 1.8 },
    },
  },
  deepseek: {
    baseURL: 'https://api.deepseek.com',
    keyVariable: 'DEEPSEEK_API_KEY',
    model: 'deepseek-flash',
    quirks: {
      ...hostedQuirks,
      assistantFields: { reasoning_content: '' },
      createThinkingPatch: (level) => ({
        thinking: level ? { type: level === 'off' ? 'disabled' : 'enabled' } : null,
        reasoning_effort: level && level !== 'off' ? level : null,
      }),
    },
  },
  groq: {
    baseURL: 'https://api.groq.com/openai/v1',
    keyVariable: 'GROQ_API_KEY',
    model: 'openai/gpt-oss-120b',
    quirks: {
      ...hostedQuirks,
      batch: { maxBytes: 100_000_000 },
      allowsSlashInModelName: true,
      serviceTiers: { flex: 1 },
    },
  },
  mistral: {
    baseURL: 'https://api.mistral.ai/v1',
    keyVariable: 'MISTRAL_API_KEY',
    model: 'mistral-medium-latest',
    body: { stream_options: null },
    quirks: { ...hostedQuirks, needsReplyAfterResults: true, pdfPartType: 'document_url', cacheIdHeader: 'x-affinity' },
  },
  xai: {
    api: 'responses',
    baseURL: 'https://api.x.ai/v1',
    keyVariable: 'XAI_API_KEY',
    model: 'grok-4.3',
    quirks: { ...hostedQuirks, cacheIdField: 'prompt_cache_key', cacheIdHeader: 'x-grok-conv-id' },
  },
  openrouter: {
    baseURL: 'https://openrouter.ai/api/v1',
    keyVariable: 'OPENROUTER_API_KEY',
    model: 'openrouter/auto',
    quirks: {
      ...hostedQuirks,
      allowsSlashInModelName: true,
      cacheIdHeader: 'x-session-id',
      routerModelPrefix: 'openrouter/',
      search: { api: 'chat', tool: { type: 'openrouter:web_search' } },
      unlistedBreakpointModels: GPT_WITH_BREAKPOINTS,
      cacheBreakpointModelPrefixes: ['anthropic/', '~anthropic/', 'openrouter/auto'],
      createThinkingPatch: (level) => ({ reasoning: level ? { effort: level === 'off' ? 'none' : level } : null }),
    },
  },
  opencode: {
    baseURL: 'https://opencode.ai/inference/openai/v1',
    keyVariable: 'OPENCODE_API_KEY',
    model: 'claude-haiku-5-5',
    quirks: {
      ...hostedQuirks,
      cacheIdHeader: 'x-opencode-session',
      unlistedBreakpointModels: GPT_WITH_BREAKPOINTS,
      resolveBasePath: (basePath, path) =>
        basePath.replace(/\/inference(\/(openai|anthropic))?(\/v1)?$/, ZEN_BASE_PATHS[path] ?? '/inference/openai/v1'),
      unsupportedApiByModelPrefix: { 'gemini-': "Google's generateContent" },
      apiByModelPrefix: { 'claude-': 'anthropic', 'gpt-': 'responses', 'grok-': 'responses', 'muse-': 'responses' },
    },
  },
  azure: {
    api: 'responses',
    urlVariable: 'AZURE_OPENAI_ENDPOINT',
    urlPath: '/openai/v1',
    keyVariable: 'AZURE_OPENAI_API_KEY',
    quirks: {
      ...hostedQuirks,
      keyHeader: 'api-key',
      cacheIdField: 'prompt_cache_key',
      unlistedBreakpointModels: DEPLOYMENT_WITH_BREAKPOINTS,
    },
  },
  bedrock: {
    api: 'anthropic',
    baseURL: 'https://bedrock-runtime.${AWS_REGION:-us-east-1}.amazonaws.com/anthropic/v1',
    urlVariable: 'AWS_ENDPOINT_URL_BEDROCK_RUNTIME',
    urlPath: '/anthropic/v1',
    keyVariable: 'AWS_BEARER_TOKEN_BEDROCK',
    model: 'global.anthropic.claude-sonnet-5-6',
    quirks: { ...hostedQuirks, allowsSlashInModelName: true },
  },
  ollama: {
    baseURL: 'http://localhost:11434/v1',
    urlVariable: 'OLLAMA_HOST',
    urlPath: '/v1',
    quirks: { allowsSlashInModelName: true, contextWindowSource: 'ollama', schemaPreventsToolCalls: true },
  },
  llamacpp: {
    baseURL: 'http://localhost:8080/v1',
    quirks: {
      ...hostedQuirks,
      allowsSlashInModelName: true,
      createThinkingPatch: createTemplateThinkingPatch,
      contextWindowSource: 'llama.cpp',
      schemaPreventsToolCalls: true,
    },
  },
  vllm: {
    baseURL: 'http://localhost:8000/v1',
    quirks: {
      ...hostedQuirks,
      allowsSlashInModelName: true,
      createThinkingPatch: createTemplateThinkingPatch,
      schemaPreventsToolCalls: true,
    },
  },
  lmstudio: {
    baseURL: 'http://localhost:1234/v1',
    quirks: { allowsSlashInModelName: true, schemaPreventsToolCalls: true },
  },
}

const VENDOR_ALIASES: Record<string, string> = { google: 'gemini', zen: 'opencode', opencodezen: 'opencode' }

/** Returns the preset name for `rawName`, ignoring case and punctuation: `llama.cpp`, `LM-Studio`, `OpenAI`. */
export function resolveVendorName(rawName: string): string | undefined {
  const name = rawName.toLowerCase().replace(/[._-]/g, '')
  return [name, VENDOR_ALIASES[name]].find((candidate) => candidate && Object.hasOwn(vendors, candidate))
}
