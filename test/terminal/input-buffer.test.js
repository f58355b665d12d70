import assert from 'node:assert/strict'
import test from 'node:test'
import { InputBuffer } from '../../src/terminal/editor/input-buffer.ts'

function pressBackspace(text) {
  const buffer = new InputBuffer()
  buffer.insert(text)
  buffer.handleKey('backspace')
  return buffer.text
}

test('Backspace deletes one code point in scripts whose marks are typed separately', () => {
  for (const text of ['วันนี่', 'น้ำ', 'ນີ້', 'किताबें', 'क्षि', 'தமிழ்', 'বাংলা', 'كَتَبَ', 'שָׁ', 'ខ្មែ', 'မြို့', 'བོ'])
    assert.equal(pressBackspace(text), [...text].slice(0, -1).join(''), text)
})

test('Backspace deletes an emoji, an accented letter or a CJK character whole', () => {
  const decomposedLetters = ['é', 'ệ', 'й', 'ά', '한', 'が'].map((letter) => letter.normalize('NFD'))
  for (const cluster of ['👨‍👩‍👧', '👍🏽', '🇹🇭', '1️⃣', 'ℹ️', '❤️', '葛\u{e0100}', 'ｶﾞ', '𝒳', ...decomposedLetters])
    assert.equal(pressBackspace(`ก ${cluster}`), 'ก ', cluster)
})
