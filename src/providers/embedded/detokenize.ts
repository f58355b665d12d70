// For many tokenizers, llama.cpp removes spaces during detokenization: `find . -name` becomes `find. -name`, and
// `a != b` becomes `a!= b`. No option disables this, so this module decodes byte-level tokens.
import type { LlamaModel } from './library.ts'

const NORMAL_TOKEN_TYPE = 1
const USER_DEFINED_TOKEN_TYPE = 4

/** Byte-level BPE encodes printable Latin-1 bytes as themselves, and the other bytes sequentially from U+0100. */
const isPrintable = (byte: number): boolean => (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte !== 0xad)
const UNPRINTABLE_BYTES = Array.from({ length: 256 }, (_, byte) => byte).filter((byte) => !isPrintable(byte))

function decodeTokenBytes(tokenText: string): Buffer {
  const codes = Array.from(tokenText, (character) => character.charCodeAt(0))
  return Buffer.from(codes.map((code) => (code < 0x100 ? code : (UNPRINTABLE_BYTES[code - 0x100] ?? 0))))
}

export function patchDetokenizer(model: LlamaModel): void {
  const { model: kind, tokens, token_type: types } = model.fileInfo.metadata.tokenizer?.ggml ?? {}
  if (kind !== 'gpt2' || !tokens || !types) return
  model.detokenize = (ids, includeSpecialTokens = false) => {
    const chunks = ids.map((id) => {
      const tokenText = tokens[id] ?? ''
      if (types[id] === NORMAL_TOKEN_TYPE) return decodeTokenBytes(tokenText)
      return Buffer.from(types[id] === USER_DEFINED_TOKEN_TYPE || includeSpecialTokens ? tokenText : '')
    })
    return Buffer.concat(chunks).toString()
  }
  // The library's tokenizer object is frozen, so it is replaced with a copy.
  const { tokenizer } = model
  model.tokenizer = Object.assign(tokenizer.bind(undefined), tokenizer, { detokenize: model.detokenize })
}
