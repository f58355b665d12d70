// Maps hyperparameter and tensor names to those of llama.cpp. Only architectures verified against `transformers` are
// listed, because an incorrect mapping produces a model that loads but generates invalid output.
import { isObject, type Json } from '../../../lib/json/json.ts'
import type { GgufMetadata } from './gguf.ts'

/** The hyperparameters that each `model_type` adds to Llama's, as a map from GGUF key to config.json key. */
const ARCHITECTURES: Record<string, Record<string, string>> = {
  llama: {},
  smollm3: {},
  granite: {
    'attention.scale': 'attention_multiplier',
    embedding_scale: 'embedding_multiplier',
    residual_scale: 'residual_multiplier',
    logit_scale: 'logits_scaling',
  },
}

/** Hyperparameter values that llama.cpp hard-codes for these architectures. */
const FIXED_SETTINGS: Json = {
  hidden_act: 'silu',
  attention_bias: false,
  mlp_bias: false,
  rope_interleaved: false,
  use_sliding_window: false,
  no_rope_layer_interval: 4,
  partial_rotary_factor: 1,
}

const GLOBAL_TENSORS: Record<string, string> = {
  'model.embed_tokens': 'token_embd',
  'model.norm': 'output_norm',
  lm_head: 'output',
}
const LAYER_TENSORS: Record<string, string> = {
  input_layernorm: 'attn_norm',
  'self_attn.q_proj': 'attn_q',
  'self_attn.k_proj': 'attn_k',
  'self_attn.v_proj': 'attn_v',
  'self_attn.o_proj': 'attn_output',
  post_attention_layernorm: 'ffn_norm',
  'mlp.gate_proj': 'ffn_gate',
  'mlp.up_proj': 'ffn_up',
  'mlp.down_proj': 'ffn_down',
}

export interface Architecture {
  metadata: GgufMetadata
  vocabularySize: number
  /** The number of rows per attention head. */
  headDimension: number
  /** Maps the safetensors name of each required tensor to its GGUF name. */
  tensorNames: Map<string, string>
}

/** For RoPE, `transformers` pairs the two halves of a head's rows, whereas llama.cpp pairs adjacent rows. */
export const needsRowInterleaving = (ggufName: string): boolean => /\.attn_[qk]\./.test(ggufName)

function assertSupportedArchitecture(config: Json, rope: Json): void {
  const type = String(config.model_type)
  if (!Object.hasOwn(ARCHITECTURES, type)) {
    const supportedTypes = Object.keys(ARCHITECTURES).join(', ')
    throw new Error(
      `unsupported architecture "${type}". Expected one of: ${supportedTypes}. Use a GGUF file of this model`,
    )
  }
  const scalingType = rope.rope_type ?? rope.type ?? 'default'
  const unsupportedKey = Object.keys(FIXED_SETTINGS).find(
    (key) => (config[key] ?? FIXED_SETTINGS[key]) !== FIXED_SETTINGS[key],
  )
  const unsupportedFeature = unsupportedKey
    ? `${unsupportedKey}: ${config[unsupportedKey]}`
    : scalingType !== 'default' && `rope scaling of type ${scalingType}`
  if (unsupportedFeature)
    throw new Error(`conversion does not support ${type} with ${unsupportedFeature}. Use a GGUF file of this model`)
}

function buildTensorNameMap(layerCount: number, hasUntiedOutput: boolean): Map<string, string> {
  const pairs = Object.entries(GLOBAL_TENSORS).filter(([name]) => hasUntiedOutput || name !== 'lm_head')
  for (let layer = 0; layer < layerCount; layer++) {
    for (const [sourceName, ggufName] of Object.entries(LAYER_TENSORS)) {
      pairs.push([`model.layers.${layer}.${sourceName}`, `blk.${layer}.${ggufName}`])
    }
  }
  return new Map(pairs.map(([sourceName, ggufName]) => [`${sourceName}.weight`, `${ggufName}.weight`]))
}

export function readArchitecture(config: Json): Architecture {
  // Version 5 of `transformers` saves all rotary settings under one key.
  const rope = [config.rope_parameters, config.rope_scaling].find(isObject) ?? {}
  assertSupportedArchitecture(config, rope)
  const readPositiveNumber = (key: string, defaultValue?: unknown): number => {
    const value = config[key] ?? defaultValue
    if (typeof value === 'number' && value > 0) return value
    throw new Error(`invalid ${key} in config.json. Expected a positive number, received ${JSON.stringify(value)}`)
  }

  const type = String(config.model_type)
  const headCount = readPositiveNumber('num_attention_heads')
  const headDimension = readPositiveNumber('head_dim', readPositiveNumber('hidden_size') / headCount)
  const layerCount = readPositiveNumber('num_hidden_layers')
  const scales = Object.entries(ARCHITECTURES[type] ?? {}).map(([key, sourceName]) => [
    key,
    { float: readPositiveNumber(sourceName, 1) },
  ])
  const settings: GgufMetadata = {
    vocab_size: readPositiveNumber('vocab_size'),
    context_length: readPositiveNumber('max_position_embeddings'),
    embedding_length: readPositiveNumber('hidden_size'),
    feed_forward_length: readPositiveNumber('intermediate_size'),
    block_count: layerCount,
    'attention.head_count': headCount,
    'attention.head_count_kv': readPositiveNumber('num_key_value_heads', headCount),
    'attention.key_length': headDimension,
    'attention.value_length': headDimension,
    'attention.layer_norm_rms_epsilon': { float: readPositiveNumber('rms_norm_eps') },
    'rope.dimension_count': headDimension,
    'rope.freq_base': { float: readPositiveNumber('rope_theta', rope.rope_theta ?? 10_000) },
    ...Object.fromEntries(scales),
  }
  const prefixedEntries = Object.entries(settings).map(([key, value]) => [`${type}.${key}`, value])
  return {
    metadata: { 'general.architecture': type, ...Object.fromEntries(prefixedEntries) },
    vocabularySize: readPositiveNumber('vocab_size'),
    headDimension,
    tensorNames: buildTensorNameMap(layerCount, !(config.tie_word_embeddings ?? type === 'smollm3')),
  }
}
