// Converts a byte-level BPE tokenizer and its chat template to GGUF metadata.
import { isObject, type Json } from '../../../lib/json/json.ts'
import type { GgufMetadata } from './gguf.ts'
import { readSourceJson } from './safetensors.ts'
import type { ModelSource } from './sources.ts'

const TOKEN_TYPES = { normal: 1, control: 3, added: 4, unused: 5 }

const LLAMA_3_SPLIT_PATTERN =
  "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}{1,3}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

/** Maps the result of `describePreTokenizer` to the name of a built-in llama.cpp pre-tokenizer. */
const PRE_TOKENIZER_NAMES: Record<string, string> = {
  words: 'gpt-2',
  'digits, words': 'smollm',
  [`${LLAMA_3_SPLIT_PATTERN}, bytes`]: 'smaug-bpe',
  [`${LLAMA_3_SPLIT_PATTERN}, bytes, whole words first`]: 'llama-bpe',
}

interface PreTokenizer {
  type: string
  pretokenizers?: PreTokenizer[]
  pattern?: { Regex?: string }
  use_regex?: boolean
  add_prefix_space?: boolean
  individual_digits?: boolean
}

interface TokenizerFile {
  normalizer?: unknown
  pre_tokenizer?: PreTokenizer | null
  added_tokens?: { id: number; content: string; special?: boolean }[]
  model?: { type?: string; vocab: Record<string, number>; merges: (string | string[])[]; ignore_merges?: boolean }
}

function describePreTokenizer({ pre_tokenizer: preTokenizer, model }: TokenizerFile): string {
  const describeStep = (step: PreTokenizer): string => {
    if (step.type === 'ByteLevel' && !step.add_prefix_space) return step.use_regex === false ? 'bytes' : 'words'
    if (step.type === 'Digits' && step.individual_digits) return 'digits'
    return step.pattern?.Regex ?? step.type
  }
  const steps = (preTokenizer?.pretokenizers ?? (preTokenizer ? [preTokenizer] : [])).map(describeStep)
  return [...steps, ...(model?.ignore_merges ? ['whole words first'] : [])].join(', ')
}

async function readChatTemplate(source: ModelSource, { chat_template: inlineTemplate }: Json): Promise<string> {
  const defaultTemplate = Array.isArray(inlineTemplate)
    ? inlineTemplate.find(({ name }) => name === 'default')?.template
    : inlineTemplate
  const template = (await source.readText('chat_template.jinja')) ?? defaultTemplate
  if (typeof template === 'string') return template.replaceAll('\r\n', '\n')
  throw new Error('chat template not found, so this is probably a base model. Use its instruct version')
}

export async function readTokenizer(source: ModelSource, config: Json, vocabularySize: number): Promise<GgufMetadata> {
  const file: TokenizerFile | undefined = await readSourceJson(source, 'tokenizer.json')
  if (!file) throw new Error('tokenizer.json not found. Save the tokenizer in the same directory as the weights')
  const preTokenizerName = PRE_TOKENIZER_NAMES[describePreTokenizer(file)]
  if (file.model?.type !== 'BPE' || file.normalizer || !preTokenizerName) {
    throw new Error(
      'unsupported tokenizer. Expected byte-level BPE with a supported pre-tokenizer and no normalizer. ' +
        'Use a GGUF file of this model',
    )
  }

  const tokens = Array.from({ length: vocabularySize }, (_, id) => `[PAD${id}]`)
  const types = new Int32Array(vocabularySize).fill(TOKEN_TYPES.unused)
  function addToken(id: number, text: string, type: number): void {
    if (id >= vocabularySize) throw new Error(`token ID ${id} is out of range for vocab_size ${vocabularySize}`)
    tokens[id] = text
    types[id] = type
  }
  for (const [text, id] of Object.entries(file.model.vocab)) addToken(id, text, TOKEN_TYPES.normal)
  for (const { id, content, special } of file.added_tokens ?? []) {
    addToken(id, content, special ? TOKEN_TYPES.control : TOKEN_TYPES.added)
  }

  const settings = (await readSourceJson(source, 'tokenizer_config.json')) ?? {}
  function findSpecialTokenId(role: 'bos' | 'eos'): number | undefined {
    const token = settings[`${role}_token`]
    const id = tokens.indexOf(String(isObject(token) ? token.content : (token ?? '')))
    return id >= 0 ? id : [config[`${role}_token_id`]].flat().find((value) => typeof value === 'number')
  }
  return {
    'tokenizer.ggml.model': 'gpt2',
    'tokenizer.ggml.pre': preTokenizerName,
    'tokenizer.ggml.tokens': tokens,
    'tokenizer.ggml.token_type': types,
    'tokenizer.ggml.merges': file.model.merges.map((merge) => (Array.isArray(merge) ? merge.join(' ') : merge)),
    'tokenizer.ggml.bos_token_id': findSpecialTokenId('bos'),
    'tokenizer.ggml.eos_token_id': findSpecialTokenId('eos'),
    // The chat template emits the BOS token if the model requires one.
    'tokenizer.ggml.add_bos_token': false,
    'tokenizer.chat_template': await readChatTemplate(source, settings),
  }
}
